<?xml version="1.0"?>
<!-- A rod on a cart on a rail. The environment sets the masses, and the rod's length by scaling.
     Nothing has a collision shape, and limits with lower above upper leave a joint free. -->
<robot name="cart_pole">
  <link name="rail">
    <inertial>
      <mass value="0"/>
      <inertia ixx="0" ixy="0" ixz="0" iyy="0" iyz="0" izz="0"/>
    </inertial>
    <visual>
      <geometry><box size="40 0.03 0.03"/></geometry>
      <material name="grey"><color rgba="0.77 0.79 0.82 1"/></material>
    </visual>
  </link>

  <joint name="x" type="prismatic">
    <parent link="rail"/>
    <child link="cart"/>
    <axis xyz="1 0 0"/>
    <limit lower="1" upper="-1" effort="0" velocity="0"/>
  </joint>
  <link name="cart">
    <inertial>
      <mass value="1"/>
      <inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/>
    </inertial>
    <visual>
      <geometry><box size="0.44 0.2 0.22"/></geometry>
      <material name="blue"><color rgba="0.16 0.44 0.69 1"/></material>
    </visual>
  </link>

  <joint name="theta" type="continuous">
    <parent link="cart"/>
    <child link="pole"/>
    <origin xyz="0 -0.15 0"/>
    <axis xyz="0 -1 0"/>
  </joint>
  <link name="pole">
    <inertial>
      <origin xyz="0 0 -0.5"/>
      <mass value="1"/>
      <inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.5"/>
      <geometry><box size="0.07 0.07 1"/></geometry>
      <material name="orange"><color rgba="0.88 0.54 0.12 1"/></material>
    </visual>
  </link>
</robot>
